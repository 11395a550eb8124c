"""An Airflow DAG of your own, which runs whenever Modelyard has new results.

Try it with `modelyard up --dags examples/dags`. Replace `export` with the load into your warehouse.
"""

import os
import subprocess
from pathlib import Path

from airflow.sdk import Asset, dag, task


@dag(schedule=Asset("modelyard_results"), max_active_runs=1, is_paused_upon_creation=False, doc_md=__doc__)
def export_results():
    @task(retries=2)
    def export():
        """Writes every record to results.csv in Airflow's home."""
        subprocess.run(["modelyard", "export", Path(os.environ["AIRFLOW_HOME"], "results.csv")], check=True)

    export()


export_results()
