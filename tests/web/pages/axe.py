"""axe-core's verdict on a page."""

from axe_playwright_python.sync_playwright import Axe

_RUN = """(options) => axe.run({ resultTypes: ["violations"], preload: false, ...options })
  .then((results) => results.violations)"""
# A theme changes only colours, so the other rules need not run twice.
_OPTIONS = {"light": {}, "dark": {"runOnly": ["color-contrast", "link-in-text-block"]}}


def serious_findings(page):
    """In the light theme and in the dark one."""
    page.evaluate(Axe().axe_script)
    findings = []
    for theme, options in _OPTIONS.items():
        page.emulate_media(color_scheme=theme)
        findings += [
            f"{theme}: {rule['id']}: {node['html'][:120]}: {node['failureSummary']}"
            for rule in page.evaluate(_RUN, options)
            if rule["impact"] in ("serious", "critical")
            for node in rule["nodes"]
        ]
    return findings
