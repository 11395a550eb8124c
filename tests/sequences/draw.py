"""Draw operations at random. Most suit the status of their submission, so that they are accepted."""

from dataclasses import dataclass, field

SERVING = ("deployed", "protected")
SUITS = {
    "cancel": ("pending",),
    "redeploy": ("inactive", "failed", *SERVING),
    "deactivate": ("deployed",),
    "teardown": ("deployed", "inactive", "failed"),
    "scale": ("pending", "inactive", *SERVING),
    "add-target": ("inactive", *SERVING),
    "promote": SERVING,
    "unprotect": ("protected",),
}
WEIGHTS = {
    "submit": 4,
    "blend": 4,
    "cancel": 4,
    "redeploy": 5,
    "deactivate": 6,
    "teardown": 3,
    "scale": 3,
    "add-target": 2,
    "promote": 3,
    "unpromote": 2,
    "unprotect": 2,
}
NAMES = ("prod", "beta")
BLIND_SHARE = 0.08
"""Of the operations, those that take any submission."""


@dataclass(frozen=True)
class Operation:
    action: str
    subject: str = ""
    """A submission's id, a name, or for `submit` which of the models."""
    body: dict = field(default_factory=dict)

    def __str__(self):
        words = [self.action, self.subject, *(f"{key}={value}" for key, value in self.body.items())]
        return " ".join(filter(None, words))


class Generator:
    def __init__(self, random, models, second_target, most_live=5):
        """`models` has the name of each model that may be submitted."""
        self.random, self.models, self.second_target = random, list(models), second_target
        self.most_live, self.last = most_live, None

    def draw(self, rows):
        """`rows` are those of `submissions`, oldest first."""
        while not (operation := self._try(*self.random.choices(list(WEIGHTS), WEIGHTS.values()), rows)):
            pass
        return operation

    def _try(self, action, rows):
        random, models = self.random, [row for row in rows if not row.submissions]
        if action == "submit":
            live = sum(row.status in ("pending", *SERVING) for row in rows)
            more = random.choice([{}, {}, {}, {"replicas": 2}, {"second_target": self.second_target}])
            return live < self.most_live and Operation(action, random.choice(self.models), more)
        if action == "blend":
            serving = [row.submission_id for row in models if row.status in SERVING]
            return len(serving) > 1 and Operation(action, body={"submissions": random.sample(serving, 2)})
        if action == "unpromote":
            return any(row.status == "protected" for row in rows) and Operation(action, random.choice(NAMES))
        suited = [
            row
            for row in (models if action in ("scale", "add-target") else rows)
            if row.status in SUITS[action]
        ]
        if not (ids := [row.submission_id for row in (rows if random.random() < BLIND_SHARE else suited)]):
            return None
        # Races need two operations on one submission.
        self.last = self.last if self.last in ids and random.random() < 0.6 else random.choice(ids)
        bodies = {
            "scale": {"replicas": random.randint(1, 2)},
            "add-target": {"target": self.second_target},
            "promote": {"name": random.choice(NAMES)},
        }
        return Operation(action, self.last, bodies.get(action, {}))


def submission_for(operation, models, first_target):
    """The JSON of a `submit` or a `blend`. `models` has that of each model."""
    if operation.action == "blend":
        return {"submission_type": "blend", **operation.body}
    body = dict(operation.body)
    targets = [first_target, *filter(None, [body.pop("second_target", None)])]
    return models[operation.subject] | body | {"targets": targets}
