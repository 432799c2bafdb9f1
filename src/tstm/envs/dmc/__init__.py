"""DMC-GB: the tasks of dm_control, in other colours or before videos."""
