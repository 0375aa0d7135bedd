"""To be deleted once `certify` calls `Folder.create` itself."""

from rcai.store.folder import Folder

upgrade = Folder.create
