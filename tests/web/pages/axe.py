"""axe-core's verdict on a page."""

from axe_playwright_python.sync_playwright import Axe

_RUN = 'axe.run({resultTypes: ["violations"]}).then((results) => results.violations)'


def serious_findings(page):
    """In the light theme and in the dark one."""
    page.evaluate(Axe().axe_script)
    findings = []
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        findings += [
            f"{theme}: {rule['id']}: {node['html'][:120]}: {node['failureSummary']}"
            for rule in page.evaluate(_RUN)
            if rule["impact"] in ("serious", "critical")
            for node in rule["nodes"]
        ]
    return findings
