class Error(RuntimeError):
    """Hexane could not do it. The message says why, and what to do."""


class UsageError(Error, ValueError):
    """An argument is wrong."""


class DoesNotFitError(Error):
    """The package has no target that the device can run."""


class TimedOutError(Error, TimeoutError):
    """A run did not finish within its time-out."""


# As the command's exit codes.
BY_CODE = {1: Error, 2: UsageError, 3: DoesNotFitError, 4: TimedOutError}
