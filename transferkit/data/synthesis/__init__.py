"""Characters drawn from fonts."""
