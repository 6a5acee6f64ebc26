"""The `tine` command. Its verbs, flags and JSON keys are public; these modules are not."""
