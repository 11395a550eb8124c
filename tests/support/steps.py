import tomllib

from modelyard.packaged import EXAMPLES

FOLDER = EXAMPLES / "steps"
REVIEW, REGISTRY = tomllib.loads((FOLDER / "modelyard.toml").read_text())["steps"]
