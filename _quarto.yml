project:
  type: website

format:
  html:
    theme: default
    css: site.css
    grid:
      body-width: 900px
      margin-width: 180px
    code-overflow: wrap
    toc: true
    format-links: false
    html-math-method: mathml

filters: [site.lua]

website:
  search: true
  page-navigation: true
  sidebar:
    style: docked
    collapse-level: 1
    contents:
      - index.ipynb
      - section: Guides
        contents: guides/*
      - section: Core
        contents: core/*
      - section: Tables
        contents: tables/*
      - section: Explaining
        contents: explain/*
      - section: Learning
        contents: learn/*
      - section: Auditing
        contents: change/*
      - section: Text
        contents: text/*
      - section: Images
        contents: vision/*
      - section: Showing results
        contents: show/*
      - section: Both halves
        contents: api/*
      - section: Experiments
        contents: experiments/*
      - auto: "0*.ipynb"

metadata-files: [nbdev.yml]
