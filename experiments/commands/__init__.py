"""The commands. They import only click until they run, so that --help is instant."""
