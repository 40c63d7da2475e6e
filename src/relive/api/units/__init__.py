"""Sample units: what each record that a sampler chose expands into."""
