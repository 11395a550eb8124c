import subprocess
import sys

from tests.support.installations import environment_for

SCRIPT = """
import sys
from modelyard.orchestration.internals.preload import preload
from modelyard.settings.schema import load_settings
preload(load_settings(), for_tasks=True)
print(*sys.modules)
"""


def test_preloading_spares_the_scheduler_torch(tmp_path):
    environment = environment_for(tmp_path, platform="kubernetes", database_url="postgresql://host/name")
    loaded = set(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True).split())
    assert {"aiohttp", "boto3", "kubernetes", "psycopg", "tokenizers"} <= loaded
    assert "torch" not in loaded
