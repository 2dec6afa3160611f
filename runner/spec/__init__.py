"""From a spec file and a command line to a Job."""

from runner.model.invocation import Invocation
from runner.spec.jobs import Spec

__all__ = ["Invocation", "Spec"]
