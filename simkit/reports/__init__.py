"""Figures and pages, drawn from a result alone.

Each `*_report` module describes one kind of result as a `page.Page`: a template, its pictures and its tables. `page`
draws the pictures and writes the HTML. Start at `study_report.study_page`.

A new figure is a function in one of the `*_figures` modules, and a `Picture` in its report's list. Colours and fonts
are set in `style`.
"""
