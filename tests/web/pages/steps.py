"""What the browser tests do on many pages."""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name, then, /, **fields):
    """Press a button, fill in its dialog, and press `then` in it."""
    button(page, name).click()
    dialog = page.get_by_role("dialog")
    for field_name, value in fields.items():
        field = dialog.locator(f"[name={field_name}]")
        if field_name in ("submission_id", "target"):
            field.select_option(value)
        else:
            field.check() if value is True else field.fill(value)
    button(dialog, then).click()


def refresh(page):
    """What the page does by itself, without the wait."""
    page.evaluate("refresh()")


def mistake_at(page, field_name):
    return page.locator(f"label:has([name={field_name}][aria-invalid]) [role=alert]")
