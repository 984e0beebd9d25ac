title: Data attribution for learning and control
author: the attrlib authors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [.venv, .git, build, book/course]

execute:
  execute_notebooks: cache  # book/_ext/execution.py keys the cache on the library
  run_in_temp: true         # a chapter must run in any folder
  stderr_output: warn       # which fails the strict build
  timeout: 600

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

sphinx:
  local_extensions:
    execution: book/_ext
    notebooks: book/_ext
    pages: book/_ext
  config:
    # The address of this repository, as `git clone` takes it. Downloaded chapters install the library from it
    # and, if it is https://github.com/OWNER/NAME, they link back to its Pages site. See book/reference/running.md.
    attrlib_repository: ""
    # Jupyter Book's own list, less sphinx_thebe, whose script throws an error on every page.
    extensions:
      - sphinx_togglebutton
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_comments
      - sphinx_external_toc
      - sphinx_design
      - sphinx_book_theme
      - sphinxcontrib.bibtex
      - sphinx_exercise
      - sphinx_proof
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx.ext.mathjax
      - sphinx-mathjax-offline
      - execution
      - notebooks
      - pages
    include_patterns: ["book/**"]
    language: en
    default_role: literal
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js]
    html_context: {default_mode: auto}
    html_theme_options:
      navbar_persistent: []
      home_page_in_toc: true
      search_bar_text: Search this book
      extra_footer: Text and figures are licensed under CC BY 4.0, and code under the MIT licence.
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    autodoc_member_order: bysource
    autodoc_preserve_defaults: true
    autodoc_typehints: none
    python_use_unqualified_type_names: true
    napoleon_use_ivar: true
    # Other projects' types could be resolved only over the network. Our own names must resolve.
    nitpick_ignore_regex:
      - ["py:(class|data|exc|obj)", '(?!attrlib\.).*']
    nb_execution_show_tb: true
    nb_merge_streams: true
    nb_ipywidgets_js: {}
    nb_mime_priority_overrides:
      - [html, application/vnd.jupyter.widget-view+json, null]
