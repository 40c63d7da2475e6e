"""The parts of collectors whose workers write to a buffer while the learner trains."""
