# For Zensical, which reads this format.
site_name: budgetrl
site_description: Reinforcement learning under a budget
strict: true
use_directory_urls: false # so that the built pages open from a folder, with no server
exclude_docs: "/*.py\n__pycache__"
validation:
  anchors: warn
theme:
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
plugins:
  - search
  - macros: { module_name: docs/site_hooks, render_by_default: false, on_error_fail: true }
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
  - Your situation: [live.md, logs.md, tables.md, fleets.md, simulators.md, control.md, models.md, comparing.md]
  - States and actions: [features.md, ranges.md, candidates.md, routing.md, bidding.md]
  - Limits: [accounts.md, floors.md, episode-caps.md, never-ending.md, options.md]
  - In production: [launch.md, guarantee.md, production.md, reports.md, changes.md, server.md, replicas.md, backups.md]
  - Measurements:
      - results.md
      - results/listed.md
      - results/baselines.md
      - results/features.md
      - results/decisions.md
      - results/control.md
      - results/limits.md
      - results/logs.md
      - performance.md
      - thesis.md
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
