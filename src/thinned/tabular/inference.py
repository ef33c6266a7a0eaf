"""The former home of `task_of`."""

from thinned.tabular.targets import task_of as task_of
