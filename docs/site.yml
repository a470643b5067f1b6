# Zensical's settings. docs/build.py runs it.
site_name: lreid_plugins
site_description: Lifelong person re-identification
use_directory_urls: false # So that the built site also opens from a folder.
theme:
  font: false # Nothing is fetched from elsewhere.
  features: [content.code.copy, navigation.footer, navigation.sections]
markdown_extensions: [attr_list, mkdocs-click, pymdownx.superfences, tables, toc]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            members: false
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
nav:
  - index.md
  - installing.md
  - Tutorials: [tutorials/comparing.md, tutorials/writing.md, tutorials/videos.md]
  - How to:
      [running.md, own-data.md, standard-data.md, studies.md, reports.md, plugins.md, avalanche.md, lifelong.md,
       tracks.md, people.md, daily-job.md, erasing.md, galleries.md, scale.md]
  - Reference:
      [reference.md, api.md, commands.md, settings.md, options.md, formats.md, network.md, results.md,
       speed.md, status.md, glossary.md, changelog.md]
  - Explanation:
      [metrics.md, methods.md, later-methods.md, clip.md, scatter.md, architecture.md, contributing.md]
