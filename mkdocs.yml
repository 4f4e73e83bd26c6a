site_name: budgetrl
site_description: Reinforcement learning under a budget
strict: true
use_directory_urls: false # so that the built pages open from a folder, with no server
exclude_docs: "/*.py\n__pycache__"
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
hooks: [docs/site_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/site_hooks.py:SettingsAsFields]
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            inherited_members: [write_report]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - getting-started.md
  - Your situation: [live.md, launch.md, logs.md, simulators.md, control.md, models.md, comparing.md]
  - Going further: [features.md, ranges.md, candidates.md, production.md, changes.md, server.md, accounts.md, routing.md, bidding.md, floors.md, episode-caps.md, never-ending.md, reports.md, guarantee.md, options.md]
  - Measurements: [results.md, performance.md, thesis.md]
  - Learners:
      - learners.md
      - Ours: [learners/paced-model.md, learners/paced-features.md, learners/paced-control.md, learners/paced-q.md]
      - From the thesis: [learners/ucb-scq.md, learners/ucb-hcq.md]
      - Other baselines:
          [learners/eps-greedy.md, learners/triple-q.md, learners/conrl.md, learners/opt-cmdp.md, learners/dope.md, learners/psrl.md]
  - Reference:
      - reference/index.md
      - reference/agents.md
      - reference/logs.md
      - reference/learning.md
      - reference/planning.md
      - reference/policies.md
      - reference/learners.md
      - reference/commands.md
      - problems.md
      - formats.md
  - architecture.md
