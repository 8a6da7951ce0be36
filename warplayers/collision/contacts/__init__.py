"""Contact points for the physics step. The package is private."""

from warplayers.collision.contacts.find import ContactList, find_contacts
from warplayers.collision.contacts.tables import ContactTables, contact_tables

__all__ = ["ContactList", "ContactTables", "contact_tables", "find_contacts"]
