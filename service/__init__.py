"""The compile server, its workers, and the connection to one."""
