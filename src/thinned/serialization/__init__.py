"""How objects become files and pickles, and come back. docs/files.md gives the format.

`codec` turns an object into its state, which is dicts, lists and arrays under keys that are spelled out.
`values` turns a state into JSON and tensors, and `container` writes those. `migrations` brings the state in
an older file up to date. Each package declares the keys of its own objects, in its `saving.py`.
"""
