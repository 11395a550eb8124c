from pathlib import Path

from modelyard.artifacts import references
from modelyard.pipeline import quantize
from tests.support.installations import job_for, submitted


def built(installation, **fields):
    job = job_for(submitted(installation, **fields), target="cpu")
    quantize.quantize(installation, job)
    return job


def artifact_of(installation, job):
    return Path(references.placement(installation.database, job.submission_id, "cpu").uri)
