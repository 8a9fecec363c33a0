"""The operations behind the commands. Each module imports only what its own work needs."""
