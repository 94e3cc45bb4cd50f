"""Celery workers, and the job and file stores that they share with the service."""
