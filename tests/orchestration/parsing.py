import runpy

from airflow.sdk import DAG


def dags_in(path, monkeypatch):
    found = []
    enter = DAG.__enter__
    monkeypatch.setattr(DAG, "__enter__", lambda dag: (found.append(dag), enter(dag))[1])
    runpy.run_path(str(path))
    monkeypatch.setattr(DAG, "__enter__", enter)
    return {dag.dag_id: dag for dag in found}
