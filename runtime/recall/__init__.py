"""The `recall` tool, with which an agent searches and reads every entry that it has had."""
