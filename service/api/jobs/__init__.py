"""What the routes do with jobs and models: receive, record, find and watch them."""
