"""A team's own steps: functions or containers that run before or after `deployed`."""
