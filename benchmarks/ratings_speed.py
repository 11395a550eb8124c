"""Time `modelyard rate` and LMArena's arena-rank on the same files, and compare their ratings.

    python -m benchmarks.ratings_speed [--sizes 100000x50 1000000x200 10000000x1000] [--format csv] [--clustered]

Each side is one whole process, from start-up to printed ratings with intervals.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.peers import peer_environment, peer_python

PEER = """
import json, sys
import pandas as pd
from arena_rank.models.bradley_terry import BradleyTerry
from arena_rank.utils.data_utils import PairDataset

path = sys.argv[1]
dataset = PairDataset.from_pandas(pd.read_csv(path) if path.endswith("csv") else pd.read_json(path, lines=True))
found = BradleyTerry(n_competitors=len(dataset.competitors)).compute_ratings_and_cis(dataset)
rows = zip(found["competitors"], found["ratings"].tolist(), found["rating_upper"].tolist())
print(json.dumps([{"submission_id": name, "celo_rating": at, "celo_high": high} for name, at, high in rows]))
"""
LINES = {"csv": "{},{},{}\n", "jsonl": '{{"model_a": "{}", "model_b": "{}", "winner": "{}"}}\n'}


def write_battles(path, battles, models):
    """Ratings spread by 100 points, some models five times as busy as others, and about a fifth ties."""
    import numpy as np

    random = np.random.default_rng(battles)
    truth, traffic = random.normal(0, 100, models), random.uniform(1, 5, models)
    a = random.choice(models, battles, p=traffic / traffic.sum())
    b = (a + random.integers(1, models, battles)) % models
    chance = 1 / (1 + 10 ** ((truth[b] - truth[a]) / 400))
    half_tie, draw = 0.4 * chance * (1 - chance), random.random(battles)
    outcomes = (draw > chance - half_tie).astype(int) + (draw > chance + half_tie)
    names, words = [f"team-model-{index}_v1" for index in range(models)], ["model_a", "tie", "model_b"]
    line = LINES[path.suffix[1:]]
    with path.open("w") as file:
        file.write("model_a,model_b,winner\n" if path.suffix == ".csv" else "")
        rows = zip(a.data, b.data, outcomes.data, strict=True)
        file.writelines(line.format(names[one], names[other], words[won]) for one, other, won in rows)


def add_clusters(path):
    """A conversation for every 5 battles or so, and a user for every 50."""
    import numpy as np
    import pandas as pd

    table = pd.read_csv(path) if path.suffix == ".csv" else pd.read_json(path, lines=True)
    for column, size in (("conversation_id", 5), ("user_id", 50)):
        table[column] = np.random.default_rng(size).integers(len(table) // size, size=len(table))
    if path.suffix == ".csv":
        table.to_csv(path, index=False)
    else:
        table.to_json(path, orient="records", lines=True)


def measure(name, command):
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=peer_environment()) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    if status:
        sys.exit(f"{name} failed.")
    print(f"  {name}: {seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1024:,.0f} MiB", flush=True)
    return seconds, {row["submission_id"]: row for row in json.loads(output)}


def compare(path, python):
    seconds, ours = measure("modelyard", [sys.executable, "-m", "modelyard", "rate", path, "--json"])
    if python is None:
        return
    peer_seconds, theirs = measure("arena-rank", [python, "-c", PEER, path])
    rating, high = (
        max(abs(ours[name][key] - theirs[name][key]) for name in theirs)
        for key in ("celo_rating", "celo_high")
    )
    print(
        f"  {peer_seconds / seconds:.1f} times as fast. Largest difference: rating {rating:.4f}, upper end {high:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["100000x50", "1000000x200", "10000000x1000"])
    parser.add_argument("--format", choices=LINES, default="csv")
    parser.add_argument("--alone", action="store_true", help="Leave the peer out.")
    parser.add_argument("--clustered", action="store_true", help="Give battles conversations and users.")
    arguments = parser.parse_args()
    python = None if arguments.alone else peer_python("arena-rank", ["arena-rank==0.1.1"])
    # Another process writes the files, since a child's peak memory starts at its parent's.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as writer:
        for size in arguments.sizes:
            battles, models = map(int, size.split("x"))
            path = Path(folder, f"battles.{arguments.format}")
            writer.submit(write_battles, path, battles, models).result()
            if arguments.clustered:
                writer.submit(add_clusters, path).result()
            print(f"{battles:,} battles among {models:,} models, {path.stat().st_size / 2**20:,.0f} MiB")
            compare(path, python)


if __name__ == "__main__":
    main()
