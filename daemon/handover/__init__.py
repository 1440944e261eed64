"""Keeps descriptors open from one daemon to the next: in systemd's descriptor store, or else in a process of ours."""
