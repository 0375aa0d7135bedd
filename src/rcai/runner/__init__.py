"""Settings, batching over η × seeds and devices, and the function behind each command."""
