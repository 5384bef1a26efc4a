# scripts/docs gathers the pages in build/manual, laid out as in the repository, so one link serves both.
site_name: CompFedRL
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme: readthedocs
extra_css: [docs/site.css]
markdown_extensions: [{toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # Left out: members that only the library's own modules call.
            filters:
              - "!^_"
              - "!^reason$"
            heading_level: 2
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - README.md
  - Tutorials:
      - docs/study.md
      - docs/logs.md
      - docs/own-learner.md
  - Problems:
      - docs/problems.md
      - docs/environments.md
      - docs/reading-logs.md
      - docs/answers.md
  - Algorithms:
      - docs/choosing.md
      - docs/algorithm.md
      - docs/speedy.md
      - docs/fedasynq.md
      - docs/fewshot.md
      - docs/logs-reference.md
      - docs/continuous.md
      - docs/personal.md
      - docs/own-algorithm.md
  - Links and trust:
      - docs/compressors.md
      - docs/links.md
      - docs/robustness.md
      - docs/secure-sum.md
      - docs/differential-privacy.md
  - Studies:
      - docs/sweeps.md
      - docs/reproduction.md
      - docs/theory.md
  - Real hosts:
      - docs/checkpoints.md
      - docs/hosts.md
      - docs/dask.md
      - docs/hub.md
      - docs/hub-privacy.md
  - One shared world:
      - docs/vertical.md
      - docs/vertical-hosts.md
      - docs/meters.md
  - Look up:
      - docs/interface.md
      - docs/reference.md
      - docs/formats.md
      - docs/performance.md
      - CHANGELOG.md
  - Develop:
      - CONTRIBUTING.md
      - docs/architecture.md
