#include "DatabaseEnv.h"

DatabaseWorkerPool<CharacterDatabaseConnection> CharacterDatabase;
