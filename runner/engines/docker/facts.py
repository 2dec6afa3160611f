def presumed_facts() -> None:
    """Only the engine knows: it may be rootless, or in a virtual machine."""
