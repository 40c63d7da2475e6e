"""The queue of rollouts between the stages of a language-model pipeline."""
