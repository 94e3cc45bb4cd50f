"""What the API and the workers share: the database, which is the truth about a job, and the files."""
