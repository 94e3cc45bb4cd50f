"""Who may call the server, and how much of it each may take."""
