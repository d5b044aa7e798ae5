"""The API reference: sphinx-build docs/api build/api"""

from causalcurve import __version__

project = "causalcurve"
release = __version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "py:obj"
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
html_theme_options = {"page_width": "1100px", "sidebar_width": "240px"}
