"""How often a server made 15% slower is flagged, and how often an unchanged one is.

Adaptive sweeps of servers with 10% noise: many in virtual time, then a few over loopback HTTP.
Run: python -m benchmarks.profiler_regression
"""

import random
import sys

from modelyard.chat.tokenizer import load_tokenizer
from modelyard.endpoint import Endpoint
from modelyard.measure.profiling.regression import compare
from modelyard.measure.profiling.results import Profile
from modelyard.measure.profiling.settings import Sweep, Workload
from modelyard.measure.profiling.sweep import measure, run_sweep
from tests.support import simulated_server as simulated

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOISE, SLOWER, SERVERS = 0.1, 1.15, 100
# Over HTTP the server and the target are both this much quicker, which changes no decision.
HASTE = 15


def in_virtual_time(curve: simulated.Curve, seed: int) -> Profile:
    server = simulated.VirtualServer(simulated.Gpu(curve, NOISE, seed))
    return simulated.in_virtual_time(measure(server, Workload(), Sweep()))


def over_http(scale: float, seed: int) -> Profile:
    workload = Workload(input_tokens=64, output_tokens=4, best_of=2)
    with simulated.running_server(
        simulated.Curve(simulated.L40S, scale / HASTE), noise=NOISE, seed=seed
    ) as server:
        endpoint = Endpoint(server.url, "m")
        return run_sweep(endpoint, load_tokenizer(TOKENIZER), workload, Sweep(latency_target=3.7 / HASTE))


def main() -> int:
    chance, false_alarms, caught = random.Random(0), 0, 0
    for number in range(SERVERS):
        table, scale = chance.choice([simulated.A100, simulated.L40S]), chance.uniform(0.5, 2)
        before, same, slower = (
            in_virtual_time(simulated.Curve(table, scale * factor), 3 * number + run)
            for run, factor in enumerate((1, 1, SLOWER))
        )
        false_alarms += compare(before, same).regressed
        caught += compare(before, slower).regressed
    print(f"Of {SERVERS} servers, {caught} are flagged when slower and {false_alarms} when unchanged.")

    before = over_http(1, seed=0)
    same, slower = compare(before, over_http(1, seed=1)), compare(before, over_http(SLOWER, seed=2))
    for name, comparison in {"unchanged": same, "slower": slower}.items():
        print(
            f"Over HTTP, {name}: {'flagged' if comparison.regressed else 'not flagged'}. {comparison.summary}"
        )
    accurate = caught >= 0.95 * SERVERS and false_alarms <= 0.02 * SERVERS
    return 0 if accurate and slower.regressed and not same.regressed else 1


if __name__ == "__main__":
    sys.exit(main())
