import time
from pathlib import Path

from airflow.sdk import BaseNotifier


class FileNotifier(BaseNotifier):
    """Stands in for Slack or mail. Its field is named `message`, as that of SNS is."""

    template_fields = ("message",)

    def __init__(self, path, message="{{ message }}", seconds=0):
        super().__init__()
        self.path, self.message, self.seconds = path, message, seconds

    def notify(self, context):
        time.sleep(self.seconds)
        with Path(self.path).open("a") as file:
            print(self.message, file=file)


def file_notifier(path, events=None, **arguments):
    """Its entry in the settings. It fails while the file's folder is missing."""
    entry = {"path": "tests.support.notifier.FileNotifier", "arguments": {"path": str(path), **arguments}}
    return entry | ({"events": events} if events else {})


def received(path):
    return path.read_text().splitlines() if path.exists() else []
