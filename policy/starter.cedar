// Nothing is allowed unless a rule permits it, and a forbid beats any permit.
// `a2a-gateway grant` writes the common ones. Add others here or in any *.cedar file in this folder,
// then run `a2a-gateway policy apply`.

@id("admins-administer")
permit (principal in Group::"admins", action in Action::"admin", resource is Gateway);

@id("anyone-reads-public-cards")
permit (principal, action == Action::"GetAgentCard", resource is Agent);

@id("callers-search-what-they-may-use")
permit (principal, action in [Action::"tools.search", Action::"tools.describe"], resource == Agent::"store");

@id("tainted-callers-need-approval")
forbid (principal, action, resource)
when { context.tainted && resource has sensitive && resource.sensitive }
unless { context.approved };

// Examples:
//
// @id("sales-may-use-pricing")
// permit (principal in Group::"sales", action, resource == Agent::"pricing");
//
// @id("sales-may-use-the-crm-tools")
// permit (principal in Group::"sales", action, resource in ToolServer::"crm");
//
// @id("sales-may-use-the-store")
// permit (principal in Group::"sales", action, resource in Agent::"store");
