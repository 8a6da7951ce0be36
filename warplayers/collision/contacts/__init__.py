"""Contact points for the physics step. The package is private.

A search without gradients lists which features of which shapes touch, and a short differentiable kernel works out the
points on those. docs/architecture.md says what each file does. They share these words:

| word | meaning |
|---|---|
| Row | Two shapes that may touch, by their number in the tables. |
| Feature | The vertices, edges or faces that a point lies between, with the rules for its weight. |
| Candidate, record | A feature with its point, in the search; that feature as it is listed, in twelve 32-bit *words*. |
| Patch | The candidates of two shapes, which is elsewhere called their contact manifold. |
| Rival | A point with which another one's weight is compared, so that they do not both count in full. |
| Limit | The distance beyond which two shapes cannot come to touch within the step. |
| Reach | The radius of a shape's bounding sphere. |

A function whose name starts with `with_` changes an array of points that it is given, and returns their new count.
"""

from warplayers.collision.contacts.find import ContactList, find_contacts
from warplayers.collision.contacts.tables import ContactTables, contact_tables

__all__ = ["ContactList", "ContactTables", "contact_tables", "find_contacts"]
