"""The adapter behind `opsc.jax`."""
