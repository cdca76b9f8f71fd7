"""Find a small change to a kernel's index arithmetic under which its faults go away.

`edits` lists the changes, and `drafts` makes kernels that have them. `search` tries them, most of
them on a `switchboard`, which needs compiling only once.
"""
