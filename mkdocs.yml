# The manual. `mkdocs serve` shows it, and `mkdocs build --strict` writes it to site/.
site_name: wack-lens
site_description: Tells why a language model answered wrongly
use_directory_urls: false  # so that the built pages also open straight from the disk
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
extra_css: [style.css]
watch: [CHANGELOG.md]

theme:
  name: material
  font: false  # the site fetches nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # tests/release/test_public_names.py checks the parameters, those of pydantic's classes too.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            extensions: [docs/hooks.py]
            docstring_section_style: list
            filters: public
            inherited_members: true
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
            show_symbol_type_heading: true

nav:
  - Home: index.md
  - Tutorials:
      - Explain a wrong answer: tutorials/diagnose.md
      - Label, probe and act: tutorials/python.md
      - Map your own prompts: tutorials/lens.md
  - How-to guides:
      - Diagnose a log: how-to/diagnose.md
      - Compare two models: how-to/knowledge.md
      - Run a probe sweep: how-to/running.md
      - Choose and load a model: how-to/models.md
      - Probe, edit and patch: how-to/lens.md
      - Detect and repair errors: how-to/acting.md
      - Run experiments: how-to/experiments.md
      - Find wrong spans: how-to/spans.md
      - Prepare span data: how-to/taxonomy.md
  - Reference:
      - Glossary: reference/glossary.md
      - Commands: reference/commands.md
      - Python API:
          - wack_lens: reference/api/wack_lens.md
          - probes: reference/api/probes.md
          - experiments: reference/api/experiments.md
          - taxonomy: reference/api/taxonomy.md
      - Logs: reference/logs.md
      - Diagnoses: reference/diagnosis.md
      - Questions: reference/questions.md
      - Span labels and samples: reference/spans.md
      - Stored formats: reference/formats.md
      - Changelog: changelog.md
  - Explanation and results:
      - The method: explanation/method.md
      - Findings: findings.md
      - Diagnosis: explanation/diagnose.md
      - The knowledge score: explanation/knowledge.md
      - The judge: explanation/judge.md
      - Chat models: explanation/chat.md
      - Detector and repair: explanation/acting.md
      - The span detector: explanation/spans.md
      - Speed: explanation/speed.md
      - Architecture: architecture.md
