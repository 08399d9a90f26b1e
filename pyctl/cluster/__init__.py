"""Local servers, and the topology of any deployment."""
