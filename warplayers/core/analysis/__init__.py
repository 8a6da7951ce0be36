"""Questions about a unit, which leave it as it is."""
