"""What a server allows. Each is a setting, and users can read them all."""

from pydantic import BaseModel, Field

MB = 1 << 20


class Limits(BaseModel):
    max_upload_mb: int = Field(4096, gt=0, description="Size of one request.")
    max_files: int = Field(5000, gt=0, description="Calibration files in one job, those inside zips included.")
    max_unzipped_mb: int = Field(8192, gt=0, description="Size of one job's model and data once unzipped.")
    max_graph_nodes: int = Field(100_000, gt=0, description="Nodes in a model, with its loops unrolled.")
    max_job_seconds: float = Field(3600, gt=0, description="Time of one compile.")
    max_job_memory_mb: int = Field(10_240, gt=0, description="Resident memory of one compile or inspection.")
    max_inspect_seconds: float = Field(60, gt=0, description="Time to inspect one model.")
    max_unfinished_jobs: int = Field(500, gt=0, description="Queued and running jobs of one user.")
    max_stored_mb: int = Field(20_480, gt=0, description="Models, data and results of one user.")
    max_requests_per_minute: int = Field(6000, gt=0, description="Requests of one user to one API process.")
    retention_days: float = Field(30, gt=0, description="How long finished jobs and unused models are kept.")


def named(limit: str) -> str:
    """How a message points to a limit, so that an operator can find the setting."""
    return f"(KPUFORGE_{limit.upper()})"
