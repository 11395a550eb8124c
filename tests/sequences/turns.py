"""Run many activities in one thread, and let a seed decide whose turn it is.

An activity can lose its turn before each use of the database, the bucket or the cluster, and when it sleeps.
Nothing else decides the order, so a seed gives the same run each time.
"""

import asyncio
import collections
import contextlib
import threading

from greenlet import getcurrent, greenlet

TURN_LENGTHS = (1, 2, 4, 8, 16, 40)
MOST_TURNS = 200_000


class Activity(greenlet):
    def __init__(self, work):
        super().__init__(work)
        self.wakes_at = 0
        self.is_in_transaction = False
        self.waits_for_gpus = False
        self.signal = None
        """An exception for it to meet, and how many steps from now."""

    def send(self, error, after_steps=0):
        self.signal = self.signal or (error, after_steps)


class Turns:
    def __init__(self, random):
        self.random, self.activities, self.count = random, [], 0
        self._steps_left = 0

    def start(self, work):
        self.activities.append(activity := Activity(work))
        return activity

    def step(self):
        """A point at which the current activity, if there is one, may lose its turn."""
        if not (activity := _interruptible()):
            return
        self._steps_left -= 1
        if self._steps_left <= 0:
            activity.parent.switch()
        if activity.signal:
            error, steps = activity.signal
            activity.signal = (error, steps - 1) if steps else None
            if not steps:
                raise error

    def sleep(self, seconds):
        """Return False outside an activity. A second lasts a few turns."""
        if activity := _interruptible():
            activity.wakes_at = self.count + 2 + self.random.randint(0, round(8 * seconds))
            self._steps_left = 0
            self.step()
        return bool(activity)

    @contextlib.contextmanager
    def transaction(self):
        """The turn is kept within it, since the next activity might wait for its lock."""
        self.step()
        if not (activity := _interruptible()):
            yield
            return
        activity.is_in_transaction = True
        try:
            yield
        finally:
            activity.is_in_transaction = False

    def take_one(self):
        """Return the activity that had the turn."""
        self.count = max(self.count + 1, min(each.wakes_at for each in self.activities))
        assert self.count < MOST_TURNS, "the activities never come to rest"
        activity = self.random.choice([each for each in self.activities if each.wakes_at <= self.count])
        self._steps_left = self.random.choice(TURN_LENGTHS)
        activity.parent = getcurrent()
        activity.switch()
        if activity.dead:
            self.activities.remove(activity)
        return activity

    def run(self, turns=MOST_TURNS):
        """Stop early at rest, when all that are left wait for GPUs and have just been refused again."""
        refusals = collections.Counter()
        for _ in range(turns):
            if all(refusals[each] > 1 for each in self.activities):
                return
            if not (activity := self.take_one()).waits_for_gpus:
                refusals.clear()
            elif activity.wakes_at > self.count:
                refusals[activity] += 1

    def run_until(self, condition):
        while not condition():
            self.take_one()


def _interruptible():
    if threading.current_thread() is not threading.main_thread() or asyncio._get_running_loop():
        return None
    activity = getcurrent()
    return activity if isinstance(activity, Activity) and not activity.is_in_transaction else None
