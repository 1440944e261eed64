"""The jail of one environment: what it shows, its network, and what it lets reach git."""
