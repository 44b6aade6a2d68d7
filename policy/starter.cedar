// Nothing is allowed unless a rule permits it, and a forbid beats any permit.
// `a2a-gateway grant` writes the common ones. Add others here or in any *.cedar file in this folder,
// then run `a2a-gateway policy apply`.

@id("admins-administer")
permit (principal in Group::"admins", action in Action::"admin", resource is Gateway);

@id("anyone-reads-public-cards")
permit (principal, action == Action::"GetAgentCard", resource is Agent);

@id("callers-search-what-they-may-use")
permit (principal, action in [Action::"tools.search", Action::"tools.describe"], resource == Agent::"store");

// Whatever the rules permit, a tainted caller needs approval for anything that is marked sensitive.

// Examples:
//
// @id("sales-may-use-pricing")
// permit (principal in Group::"sales", action, resource == Agent::"pricing");
//
// @id("sales-may-use-the-crm-tools")
// permit (principal in Group::"sales", action, resource in ToolServer::"crm");
//
// @id("sales-may-read-the-store")
// permit (principal in Group::"sales", action in Action::"read", resource in Agent::"store");
