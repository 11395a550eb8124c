"""One Airflow DAG for each submission.

Past about 1,000 DAGs, copy this file, and give each copy its own SHARD and all the same SHARDS: see docs/operations.md.
"""

from modelyard.orchestration.generator import submission_dag, submission_shapes
from modelyard.orchestration.graph import pipeline
from modelyard.orchestration.operators import FinishOperator
from modelyard.settings.schema import load_settings

SHARD, SHARDS = 0, 1

settings = load_settings()

for submission_id, shape in submission_shapes(settings, SHARD, SHARDS):
    with submission_dag(submission_id, shape, settings, __file__):
        pipeline(shape, FinishOperator())
